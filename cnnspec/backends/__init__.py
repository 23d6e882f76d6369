"""Each backend lowers the IR by itself and never imports another."""
