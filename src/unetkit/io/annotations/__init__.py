"""Labels that files hold as outlines or run lengths. One rasteriser and one tracer serve all formats."""
