"""The Python API, which `import sciworld` exports."""
