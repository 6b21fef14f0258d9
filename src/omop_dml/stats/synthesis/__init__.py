"""DiagnosticTables from several sites: likelihood profiles and their meta-analysis."""
