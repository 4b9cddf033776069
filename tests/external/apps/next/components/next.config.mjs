import { withSelvedge } from "selvedge-next";

export default withSelvedge(() => ({ cacheComponents: true, partialPrefetching: true, output: "standalone" }));
