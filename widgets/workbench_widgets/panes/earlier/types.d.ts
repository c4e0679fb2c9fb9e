export interface EarlierViews {
  _earlier: { histories: EarlierHistory[]; open: boolean };
}

export type EarlierMessage = { do: "offer_earlier"; open: boolean } | { do: "restore"; file: string };

/** `steps` and `names` are how many it would add. `saved_at` is in seconds since 1970. */
export interface EarlierHistory {
  file: string;
  saved_at: number;
  last: string;
  steps: number;
  names: number;
}
