"""The simulation study of the Handbook of Big Data, chapter 23, and the figure of the six weights."""
