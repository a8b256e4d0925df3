"""What is judged: environments, folders, binaries, wheels, images and requirements, behind one interface."""
