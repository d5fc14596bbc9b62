// Line drawings on a grid of 20 by 20.

import { svg } from "../core/dom.js";

const OUTLINES = {
  overview: "M2 11h3.5L8 4l4 12 2.5-5H18",
  shards: "M5 5h10v10H5zM8.5 8.5h3v3h-3zM8 2v3m4-3v3M8 15v3m4-3v3M2 8h3m-3 4h3m10-4h3m-3 4h3",
  queue: "M2.5 6h15v8h-15zM7.5 6v8m5-8v8",
  exchange: "M2 10h5c4 0 3-5.5 7-5.5h3M7 10c4 0 3 5.5 7 5.5h3M15 2l2.5 2.5L15 7m0 6 2.5 2.5L15 18",
  connection: "M7 2v4m6-4v4M4.5 6h11v3a5.5 5.5 0 0 1-11 0zM10 14.5V18",
  consumer: "M10 2.5V12M6.5 8.5 10 12l3.5-3.5M3 12v5h14v-5",
  policy: "M3 6h7m4 0h3M3 14h3m4 0h7M10 6a2 2 0 1 0 4 0 2 2 0 0 0-4 0M6 14a2 2 0 1 0 4 0 2 2 0 0 0-4 0",
  user: "M6.5 6.5a3.5 3.5 0 1 0 7 0 3.5 3.5 0 0 0-7 0M3.5 17.5c1-6 12-6 13 0",
  vhost: "M10 2 3 6v8l7 4 7-4V6zM3 6l7 4 7-4m-7 4v8",
  definitions: "M11.5 2.5h-7v15h11v-11zM11.5 2.5v4h4M7.5 11h5m-5 3h5",
  message: "M2.5 4.5h15v11h-15zM2.5 5.5 10 11l7.5-5.5",
  search: "M3 8.5a5.5 5.5 0 1 0 11 0 5.5 5.5 0 0 0-11 0M12.5 12.5 17 17",
  add: "M10 4v12M4 10h12",
  close: "m5 5 10 10M15 5 5 15",
  edit: "m13 3.5 3.5 3.5-9.5 9.5H3.5V13z",
  delete: "M3.5 5.5h13M8 5.5V3h4v2.5M5 5.5l1 11.5h8l1-11.5",
  send: "M17.5 2.5 2.5 8.5l6 3 3 6zM8.5 11.5l9-9",
  pause: "M7 4v12m6-12v12",
  resume: "M6 3.5v13L16 10z",
  move: "M3 10h13m-5-5 5 5-5 5",
  back: "M7 3.5 3 7.5l4 4M3 7.5h9a4.5 4.5 0 0 1 0 9H8",
  previous: "m12.5 4.5-5.5 5.5 5.5 5.5",
  next: "m7.5 4.5 5.5 5.5-5.5 5.5",
  menu: "M3 5h14M3 10h14M3 15h14",
  theme: "M3 10a7 7 0 1 0 14 0 7 7 0 0 0-14 0M10 3v14m0-10.5h6M10 10h7m-7 3.5h6",
  leave: "M8 3H3.5v14H8M8 10h9.5M14 6.5l3.5 3.5-3.5 3.5",
  good: "M2.5 10a7.5 7.5 0 1 0 15 0 7.5 7.5 0 0 0-15 0M7 10.2l2.2 2.2L13.2 8",
  warning: "M10 3 2 17h16zM10 8.5v3.5m0 2.4v.1",
};

/** @typedef {keyof typeof OUTLINES} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: OUTLINES[name] }));
