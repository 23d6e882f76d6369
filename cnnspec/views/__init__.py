"""Tables and diagrams of a network."""
