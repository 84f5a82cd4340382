"""Text, spreadsheet and typed tables behind one interface."""
