"""One exchange: relay the backend's turn, walk over its calls, and follow up."""
