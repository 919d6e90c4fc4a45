"""What is done with a map of classes: sieving, polygons, areas, samples; and mosaics to map."""
