"""Network inputs, graph encoders, attention and heads."""
