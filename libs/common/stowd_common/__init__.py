"""What every part of Stowd shares."""
