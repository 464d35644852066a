"""COTEL: finding a sentence's moment from one clicked point for each sentence."""
