export { POST } from "../../../../revalidate";

export const runtime = "edge";
