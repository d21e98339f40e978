"""Records in the wire format of a schema registry: Avro, Protobuf and JSON Schema."""
