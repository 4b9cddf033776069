// The test's own content service. Its address is fixed when a site is built.
export const address = (path) => `${process.env.CMS_URL}/${path}`;

export async function read(path, options) {
  const response = await fetch(address(path), options);
  if (response.status >= 500) throw new Error("the content service is down");
  return response.ok ? response.json() : null;
}
