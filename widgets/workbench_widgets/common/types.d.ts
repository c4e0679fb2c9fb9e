/** The types of the page's own building blocks. */

import type { Envelope, Message, Views } from "../protocol.js";

/** The part of anywidget's model that is used here. */
export interface Model {
  get<Trait extends keyof Views>(trait: Trait): Views[Trait];
  send(message: Message & Partial<Envelope>, callbacks?: KernelCallbacks): void;
  on(event: `change:${keyof Views}`, listener: () => void): void;
  off(event: `change:${keyof Views}`, listener: () => void): void;
  /** JupyterLab and Jupyter Notebook give their widgets the kernel and the document. Colab and marimo give neither. */
  widget_manager?: {
    kernel?: Kernel | null;
    context?: { model?: { cells?: Iterable<{ outputs?: CellOutputs }> } };
  };
}

/** The part of a kernel connection of @jupyterlab/services that is used here. */
export interface Kernel {
  status: string;
  connectionStatus: "connected" | "connecting" | "disconnected";
  isDisposed: boolean;
  statusChanged: Signal;
  connectionStatusChanged: Signal;
  disposed: Signal;
}

export interface Signal {
  connect(listener: () => void): void;
  disconnect(listener: () => void): void;
}

/** Tells when the kernel takes up a message ("busy"), and when it is done with it ("idle"). */
export interface KernelCallbacks {
  iopub: { status(message: { content: { execution_state: string } }): void };
}

/**
 * How a view stands with Python. Clicks wait while the kernel is "busy" with a cell, while it is "silent" for a reason
 * that the front end does not tell, and while the page is "reconnecting". In the last three they would be lost.
 */
export type Contact = "live" | "busy" | "silent" | "reconnecting" | "disconnected" | "gone" | "replaced";

export interface CellOutputs {
  length: number;
  get(index: number): CellOutput;
  set(index: number, output: CellOutput & { output_type: "display_data" }): void;
}

export interface CellOutput {
  data: Record<string, unknown>;
  metadata: Record<string, unknown>;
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
