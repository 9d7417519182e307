export const MIB = 1024 * 1024;

/** Maximum sizes of input and output. */
export const LIMITS = {
  /** Levels of arrays and key-value lists in an OTLP attribute value. */
  nestingDepth: 64,
  /** Objects and arrays in one OTLP/JSON request. */
  jsonObjectCount: 1_500_000,
  /** Characters in a string attribute. */
  attributeLength: 1024,
  /** OTLP requests that the receiver handles concurrently. */
  requestsInFlight: 256,
  /** The total size of the bodies of those requests. */
  bytesInFlight: 128 * MIB,
  /** A CSV or JSON file that `readTable` loads into memory. */
  tableBytes: 256 * MIB,
  stepsPerCall: 4095,
  /** The value of one token count attribute, such as the input tokens of a step. */
  tokensPerCount: 1_000_000_000,
} as const;
