"""What needs the test bed. The scripts beside these tests install and start it."""
