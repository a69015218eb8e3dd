"""The Gymnasium environments and their two kinds of action."""
