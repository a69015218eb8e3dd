"""The rules of a conversation, as compiled functions of its public state."""
