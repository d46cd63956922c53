"""Tell what the columns of a file mean, from their names and a sample of their values."""
