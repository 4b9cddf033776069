// It runs in the edge runtime, into which Next.js bundles the cache handler.
export function middleware(request) {
  return Response.redirect(new URL("/", request.url));
}

export const config = { matcher: "/old-home" };
