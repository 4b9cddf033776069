export { POST } from "../../../../revalidate";
