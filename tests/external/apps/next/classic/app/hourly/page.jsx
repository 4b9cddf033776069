export const revalidate = 3600;

export default function Hourly() {
  return <h1>Hourly</h1>;
}
