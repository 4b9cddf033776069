import { tagged } from "../data";

export default async function Layout({ children }) {
  const site = await tagged("site", "site");
  return (
    <html lang="en">
      <body>
        <header>{site.title}</header>
        {children}
      </body>
    </html>
  );
}
