"""Program to plan: fusion, phases and memory."""
