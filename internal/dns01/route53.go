package dns01

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/libdns/route53"
)

// route53Provider takes its credentials from wherever AWS's own tools do: variables, files or the machine's role.
type route53Provider struct{ library }

func newRoute53(env *environment) (provider, error) {
	api := &route53.Provider{
		AccessKeyId: env.secret("AWS_ACCESS_KEY_ID"), SecretAccessKey: env.secret("AWS_SECRET_ACCESS_KEY"), SessionToken: env.secret("AWS_SESSION_TOKEN"),
		HostedZoneID: env.text("AWS_HOSTED_ZONE_ID"), Logger: slog.New(slog.DiscardHandler),
		// The service has no regions, but its client needs one.
		Region: cmp.Or(env.text("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
	}
	return route53Provider{library{api}}, checkAWSConfig(context.Background())
}

// checkAWSConfig reads AWS's config files before the library does, because the library ends the program if they have a fault.
func checkAWSConfig(ctx context.Context) error {
	_, err := config.LoadDefaultConfig(ctx)
	return err
}

func (p route53Provider) add(ctx context.Context, r record) error {
	if err := checkAWSConfig(ctx); err != nil {
		return err
	}
	return p.library.add(ctx, r)
}

func (p route53Provider) remove(ctx context.Context, r record) error {
	if err := checkAWSConfig(ctx); err != nil {
		return err
	}
	return p.library.remove(ctx, r)
}
