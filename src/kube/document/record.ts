/** Where a field is: by name in JSON, by number in protobuf. */
export interface Place {
  readonly name: string;
  readonly number: number;
  /** The protobuf messages on the way to it that JSON leaves out (Go's `json:",inline"`), outermost first. */
  readonly within: readonly number[];
  readonly varint: boolean;
}

/**
 * One JSON object or protobuf message, with values left as encoded bytes.
 * The `with` methods return the bytes of a changed copy, in which every other field is as it was.
 */
export interface RawRecord {
  one(place: Place): Buffer | undefined;
  list(place: Place): Buffer[];
  map(place: Place): Map<string, Buffer>;
  withOne(place: Place, value: Buffer | undefined): Buffer;
  withList(place: Place, values: readonly Buffer[]): Buffer;
  withMap(place: Place, entries: ReadonlyMap<string, Buffer>): Buffer;
}
