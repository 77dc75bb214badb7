"""From events to sessions: filters, page names, watermarks, the sessionizer and features."""
