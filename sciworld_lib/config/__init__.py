"""The sweep file, read once into frozen typed values."""
