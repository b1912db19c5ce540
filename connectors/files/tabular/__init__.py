"""What the readers of CSV, fixed width and Excel share: finding the header, and telling records from other lines."""
