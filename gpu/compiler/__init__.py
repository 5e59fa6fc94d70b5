"""From a graph to kernel launches and a memory plan."""
