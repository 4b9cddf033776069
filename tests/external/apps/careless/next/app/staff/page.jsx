export default function Page() {
  return <h1>For the staff</h1>;
}
