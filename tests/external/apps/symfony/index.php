<?php
// Pages on Symfony's HttpKernel, which writes ESI markup only for a proxy that says it reads it.

require 'Symfony/Component/HttpKernel/autoload.php';

use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\HttpFoundation\{Request, RequestStack, Response};
use Symfony\Component\HttpKernel\Controller\{ControllerReference, ControllerResolver};
use Symfony\Component\HttpKernel\EventListener\{FragmentListener, SurrogateListener};
use Symfony\Component\HttpKernel\Fragment\{EsiFragmentRenderer, FragmentHandler, InlineFragmentRenderer};
use Symfony\Component\HttpKernel\HttpCache\Esi;
use Symfony\Component\HttpKernel\{HttpKernel, UriSigner};

final class Site
{
    public static FragmentHandler $fragments;

    public static function page(string $name): Response
    {
        $body = match ($name) {
            'personal' => self::esi('hello') . self::esi('news', ['topic' => "it's é & <b>+ /", 'page' => 2]),
            'nested' => self::esi('sidebar', [], ['comment' => 'The sidebar']),
            'absolute' => self::esi('news', ['topic' => 'far'], ['absolute_uri' => true]),
            'optional' => self::esi('broken', [], ['ignore_errors' => true]),
            'many' => implode(array_map(fn ($page) => self::esi('news', ['topic' => 'n', 'page' => $page]), range(1, 8))),
            default => 'No fragments',
        };
        return self::shared("<!doctype html><title>$name</title>\n$body\n<p>End");
    }

    public static function hello(Request $request): Response
    {
        return (new Response('<p>Hello, ' . $request->cookies->get('name', 'stranger')))->setPrivate();
    }

    public static function news(string $topic, int $page = 1): Response
    {
        return self::shared('<p>' . htmlspecialchars($topic) . " $page");
    }

    public static function sidebar(): Response
    {
        return self::shared('<aside>' . self::esi('hello') . self::esi('news', ['topic' => 'side']) . '</aside>');
    }

    public static function broken(): Response
    {
        return new Response('', 500);
    }

    private static function esi(string $name, array $attributes = [], array $options = []): string
    {
        return self::$fragments->render(new ControllerReference("Site::$name", $attributes), 'esi', $options);
    }

    private static function shared(string $body): Response
    {
        return (new Response($body))->setSharedMaxAge(600);
    }
}

[$events, $requests, $esi, $signer] = [new EventDispatcher(), new RequestStack(), new Esi(), new UriSigner('secret')];
$events->addSubscriber(new FragmentListener($signer));
$events->addSubscriber(new SurrogateListener($esi));
$kernel = new HttpKernel($events, new ControllerResolver(), $requests);
$inline = new InlineFragmentRenderer($kernel);
Site::$fragments = new FragmentHandler($requests, [$inline, new EsiFragmentRenderer($esi, $inline, $signer)]);

$request = Request::createFromGlobals();
if ($request->getPathInfo() !== '/_fragment') {
    $request->attributes->add(['_controller' => 'Site::page', 'name' => substr($request->getPathInfo(), 1)]);
}
$kernel->handle($request)->prepare($request)->send();
