"""Record-level provenance for Faust apps on Apache Kafka."""
