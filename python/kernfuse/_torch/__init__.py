"""The torch.compile backend. Only this folder imports torch."""
