"""What a model may see, and how it is encoded."""
