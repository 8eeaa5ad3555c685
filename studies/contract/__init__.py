"""What every part of the zoo must do, as checks that anyone can run on a class of their own."""
