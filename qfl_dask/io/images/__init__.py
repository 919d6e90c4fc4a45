"""Collections of images: files, arrays and stores."""
