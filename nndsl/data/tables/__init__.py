"""Tables of text cells: their names, numbers and dates, the kinds of their columns, and their time index."""
