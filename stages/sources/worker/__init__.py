"""What runs inside a decode worker. To start fast it imports PyAV, but neither NumPy nor trio."""
