"""The schema and the migrations behind ``Storable``."""
