# The compiler library.
