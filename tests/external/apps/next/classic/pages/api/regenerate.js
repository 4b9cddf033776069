export default async function regenerate(request, response) {
  await response.revalidate(request.body.path);
  response.json({ revalidated: true });
}
