/** What a TokenReview said. `date` is the API server's clock. */
export type TokenVerdict =
  | { readonly is: 'user'; readonly name: string; readonly uid: string; readonly groups: readonly string[] }
  | { readonly is: 'invalid'; readonly date: string | undefined }
  | { readonly is: 'unanswered' };

/** What an access review asks about. An empty namespace or name means all. */
export interface Access {
  readonly verb: string;
  readonly group: string;
  readonly resource: string;
  readonly subresource?: string | undefined;
  readonly namespace: string;
  readonly name: string;
}
