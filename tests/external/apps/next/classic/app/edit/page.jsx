export { default } from "../../../edit";
