"""One writer for each file format. They know figures and themes, and nothing of networks."""
