import type { Markup, Stamp } from "../../protocol.js";

export interface AdviceViews {
  _advice: Advice;
}

export type AdviceMessage =
  | { do: "preview"; title: string | null }
  | { do: "accept"; title: string; step: number }
  | { do: "bind"; stamp: Stamp };

export interface Advice {
  step: number;
  suggestions: Suggestion[] | null;
  /** Which of the user's rules failed, and how. */
  problems: string[];
  preview: string | null;
  preview_code: Markup[];
  can_bind: boolean;
}

export interface Suggestion {
  title: string;
  reason: string;
  gain: string;
}
