"""The zoo view, after the conventions of Fjodor van Veen's Neural Network Zoo poster."""
