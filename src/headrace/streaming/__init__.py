"""One pipeline in this process, and a program's hold on it."""
