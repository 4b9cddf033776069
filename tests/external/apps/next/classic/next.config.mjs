import { withSelvedge } from "selvedge-next";

const config = { rewrites: () => [{ source: "/news/:slug", destination: "/docs/:slug" }] };

export default process.env.WITHOUT_SELVEDGE ? config : withSelvedge(config);
