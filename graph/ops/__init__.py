"""The core ops. Each is a frozen class with its shape rule and its NumPy evaluation."""
