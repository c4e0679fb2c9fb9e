/** The types of the page's own building blocks. */

import type { Message, Poster, Views } from "../protocol.js";

/** The part of anywidget's model that is used here. */
export interface Model {
  get<Trait extends keyof Views>(trait: Trait): Views[Trait];
  send(message: Message): void;
  on(event: `change:${keyof Views}`, listener: () => void): void;
  off(event: `change:${keyof Views}`, listener: () => void): void;
  /** Only JupyterLab and Jupyter Notebook give their widgets the document. */
  widget_manager?: { context?: { model?: { cells?: Iterable<{ outputs?: CellOutputs }> } } };
}

export interface CellOutputs {
  length: number;
  get(index: number): { data: Record<string, unknown>; metadata: Record<string, unknown> };
  set(index: number, output: Poster & { output_type: "display_data" }): void;
}

/** What an element can be given to hold. Lists are flattened, and false, 0, "", null and undefined are left out. */
export type Child = Node | string | false | 0 | null | undefined | Child[];

/** The name of the tag in "div.wb-head". */
type TagName<Tag> = Tag extends `${infer Name}.${string}` ? Name : Tag;

export type HtmlElementOf<Tag> = HTMLElementTagNameMap[TagName<Tag> & keyof HTMLElementTagNameMap];
export type SvgElementOf<Tag> = SVGElementTagNameMap[TagName<Tag> & keyof SVGElementTagNameMap];

/** An element's own properties, and its ARIA and data attributes. */
export type Properties<Element> = Partial<Omit<Element, "style">> & {
  style?: string;
  [attribute: `${"aria" | "data"}-${string}`]: string | number | boolean;
};

export type SvgAttributes = { title?: string } & Record<string, string | number | boolean | undefined>;
